"""What the CLI and the Action skip as they start must still be there for whatever asks."""

import subprocess
import sys

from scipy import special

from tests.support.processes import clean_environment


def after_start(program, env=None):
    start = "from oloproof.startup import take_over_process\ntake_over_process()\n"
    command = [sys.executable, "-c", start + program]
    return subprocess.check_output(command, env=clean_environment(env), text=True).split()


def test_the_rest_of_scipy_loads_when_it_is_asked_for():
    program = """
import sys
from scipy.special import betaincinv
print("scipy.special._basic" in sys.modules, float(betaincinv(3, 8, 0.025)))
from scipy.special import comb
import scipy.stats
print(comb(5, 2, exact=True), round(scipy.stats.binom.pmf(1, 2, 0.5), 9))
"""
    assert after_start(program) == ["False", str(special.betaincinv(3, 8, 0.025)), "10", "0.5"]


def test_a_users_process_keeps_its_pydantic_plugins():
    program = """
import subprocess, sys
ask = "import os; print(os.environ.get('PYDANTIC_DISABLE_PLUGINS'))"
subprocess.run([sys.executable, "-c", ask])
"""
    assert after_start(program) == ["None"]
    assert after_start(program, {"PYDANTIC_DISABLE_PLUGINS": "logfire"}) == ["logfire"]
