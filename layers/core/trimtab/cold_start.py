"""What is done differently inside Lambda, so that a function starts sooner."""

import os
from contextlib import nullcontext

IN_LAMBDA = "AWS_LAMBDA_FUNCTION_NAME" in os.environ

importing = nullcontext  # kept for programs written against the first release
