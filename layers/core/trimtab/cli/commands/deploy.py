"""`trimtab deploy`."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from trimtab import assets
from trimtab.cli.connection import StackChoice, stack_options
from trimtab.cli.output import BadInput, Failure, dry_run_option, json_option, print_json, say

# Not samconfig.toml, which may be another project's.
ANSWERS = Path("trimtab.samconfig.toml")
_NEEDED = {"sam": "the AWS SAM CLI (`pipx install aws-sam-cli`)", "make": "make, which builds the layer"}


@click.command("deploy")
@click.option("--vpc", metavar="ID", help="The replicas' VPC.")
@click.option("--subnets", metavar="ID,ID", help="Subnets from which the probe can reach the replicas.")
@click.option(
    "--strict-rights/--no-strict-rights",
    default=None,
    help="Let the stack change only what is tagged with its name. Recommended.",
)
@click.option("--parameter", "settings", metavar="NAME=VALUE", multiple=True, help="Any stack parameter.")
@click.option(
    "--guided/--no-guided", default=None, help="Let SAM ask for each setting.  [default: if none is given]"
)
@dry_run_option
@stack_options
@json_option
@click.argument("sam_options", nargs=-1, metavar="[-- SAM_DEPLOY_OPTIONS]")
def command(
    vpc: str | None,
    subnets: str | None,
    strict_rights: bool | None,
    settings: tuple[str, ...],
    guided: bool | None,
    dry_run: bool,
    choice: StackChoice,
    as_json: bool,
    sam_options: tuple[str, ...],
) -> None:
    """Build and deploy the stack through the AWS SAM CLI.

    With --no-guided, a stack that exists keeps every parameter that you do not give.

    \b
    Example:
      trimtab deploy
      trimtab deploy --vpc vpc-0abc --subnets subnet-0a,subnet-0b --strict-rights
      trimtab deploy --parameter ReadOnly=true
    """
    named = [f"{key}={value}" for key, value in (("VpcId", vpc), ("ProbeSubnets", subnets)) if value]
    if strict_rights is not None:
        named.append(f"StrictRights={json.dumps(strict_rights)}")
    try:
        parameters = _parameters([*named, *settings])
        guided = not (parameters or sam_options) if guided is None else guided
        commands = [["sam", "build"], [*_deploy_command(choice, parameters, guided), *sam_options]]
        if not dry_run:
            _run(commands, guided, as_json)
    except assets.MissingAssetError as error:
        raise Failure(str(error)) from error
    if as_json:
        print_json({"stack": choice.name, "dry_run": dry_run, "commands": commands})
    elif dry_run:
        say("In a scratch copy of the stack's files, this would run:")
        for each in commands:
            say(f"  {shlex.join(each)}")
    else:
        say("SAM has finished. `trimtab init` writes a fleet file from what is in your account.")


def _parameters(settings: list[str]) -> dict[str, str]:
    """SAM silently drops a name that the template lacks, so a typo in ReadOnly would grant every right."""
    import yaml

    known = yaml.load(assets.find("template.yaml").read_text(), yaml.BaseLoader)["Parameters"]
    parameters = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals or name not in known:
            raise BadInput(f"--parameter {setting!r} must be NAME=VALUE, with one of {', '.join(known)}")
        if value not in (allowed := known[name].get("AllowedValues", [value])):
            raise BadInput(f"{name} cannot be {value!r}; use one of {', '.join(allowed)}")
        parameters[name] = value
    return parameters


def _deploy_command(choice: StackChoice, parameters: dict[str, str], guided: bool) -> list[str]:
    words = ["sam", "deploy", "--stack-name", choice.name, "--capabilities", "CAPABILITY_IAM"]
    words += ["--guided"] if guided else ["--resolve-s3", "--no-fail-on-empty-changeset"]
    for option, value in (("--profile", choice.profile), ("--region", choice.region)):
        words += [option, value] if value else []
    overrides = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in parameters.items()]
    return [*words, "--parameter-overrides", *overrides] if overrides else words


def _run(commands: list[list[str]], guided: bool, as_json: bool) -> None:
    for program, what in _NEEDED.items():
        if not shutil.which(program):
            raise Failure(f"`{program}` is not on the PATH; install {what}")
    with tempfile.TemporaryDirectory(prefix="trimtab-deploy-") as scratch:
        assets.copy_stack(Path(scratch))
        answers = Path(scratch, "samconfig.toml")
        if guided and ANSWERS.exists():
            shutil.copyfile(ANSWERS, answers)
        try:
            for words in commands:
                status = subprocess.call(words, cwd=scratch, stdout=sys.__stderr__ if as_json else None)
                if status:
                    raise Failure(f"`sam {words[1]}` ended with status {status}; its output above says why")
        finally:
            if guided and answers.exists():
                shutil.copyfile(answers, ANSWERS)
