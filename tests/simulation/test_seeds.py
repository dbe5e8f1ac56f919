"""A few seeds of the simulation, run as `make simulate` runs them."""

from tests.simulation.command import simulate


def test_the_operator_keeps_every_invariant():
    run = simulate("1-24")
    assert run.returncode == 0, run.stdout + run.stderr
    assert "24 of 24 seeds passed" in run.stdout


def test_a_seed_has_the_same_trace_in_any_process_and_after_any_other_seed():
    def traces(run):
        every = run.stdout.rpartition(" seeds passed")[0].rpartition("\n\n")[0]
        return [each.strip() for each in every.split("The trace of seed ")[1:]]

    first = traces(simulate("1-3", "--trace", "--jobs=1", PYTHONHASHSEED="1"))
    second = traces(simulate("2-3", "--trace", PYTHONHASHSEED="2"))
    assert len(second) == 2
    assert all("RegisterInstance" in each for each in second)
    assert first[1:] == second
