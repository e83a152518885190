PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Nothing but smoke-aws may reach a real account.
OFFLINE := env -u AWS_PROFILE -u AWS_SESSION_TOKEN AWS_ACCESS_KEY_ID=testing AWS_SECRET_ACCESS_KEY=testing \
	AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true SAM_CLI_TELEMETRY=0

# These tests run real engines and routers, and take minutes.
REAL_SERVERS := tests/engines tests/routers

LOCK_313 := $(BIN)/uv pip compile --quiet --universal --python-version 3.13 --no-header --no-annotate -

.PHONY: install demo test lint soak bench engine-test deploy-test terraform-test smoke-aws lock

install: $(READY)

$(READY): pyproject.toml .ci/requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "trimtab needs Python 3.11 or later: make PYTHON=python3.13")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.13.15
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r .ci/requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@

demo: $(READY)
	$(OFFLINE) $(BIN)/trimtab demo

test: $(READY)
	$(OFFLINE) $(BIN)/pytest -q -n 3 --dist worksteal $(addprefix --ignore=,$(REAL_SERVERS))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(OFFLINE) $(BIN)/cfn-lint template.yaml infra/operator-policies.yaml infra/examples/*/template.yaml tests/smoke/*.yaml
	$(BIN)/statelint infra/drain.asl.json

# Each run draws a fresh seed and prints it. SEED=N repeats a run, and HISTORIES=N changes its length.
soak: $(READY)
	$(OFFLINE) $(BIN)/python -m tests.faults.soak $(if $(SEED),--seed $(SEED)) $(if $(HISTORIES),--histories $(HISTORIES))

bench: $(READY)
	$(OFFLINE) $(BIN)/python -m tests.benchmarks

# The tests mostly wait, so more of them run at once than there are cores. None of them may skip.
engine-test: $(READY)
	.ci/engines
	$(OFFLINE) PATH="$(CURDIR)/$(BIN):$$PATH" REQUIRE_REAL_SERVERS=1 $(BIN)/pytest -q -n 4 --dist worksteal $(REAL_SERVERS)

# They run one at a time. On a busy machine the emulator stalls during an update, and drains time out.
deploy-test: $(READY)
	.ci/deploy sam ministack
	$(OFFLINE) $(BIN)/pytest -q -s -rs --tb=short tests/deploy/test_*.py

terraform-test: $(READY)
	test -x .venv/tofu/bin/tofu || micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/tofu" \
		--override-channels -c conda-forge opentofu=1.11.5 terraform-provider-aws=6.46.0
	$(OFFLINE) $(BIN)/pytest -q --tb=short tests/terraform/test_module.py

# The one target that uses a real account. It asks first.
# PARTS=alb,warm chooses what it tries, and CLEAN=NAME removes what a run has left.
smoke-aws: $(READY)
	@$(BIN)/python -m tests.smoke $(CLEAN) --parts "$(PARTS)"

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra local --group dev pyproject.toml -o .ci/requirements.txt
	echo aws-sam-cli==1.170.0 | $(LOCK_313) -o .ci/sam-requirements.txt
	printf '%s\n' ministack==1.5.33 aws-sam-translator==1.115.0 boto3 | $(LOCK_313) -o .ci/ministack-requirements.txt
