"""No name that the release offered has gone. tests/e2e/test_upgrade.py has those it served."""

from tests.release import names


def test_every_name_that_the_release_offered_is_still_offered():
    assert names.missing("offered", names.offered()) == []


def test_a_name_that_goes_is_reported():
    found = names.offered()
    found["flags"].remove("rollcall cleanup --yes")
    found["conditions, reasons and marks"].remove("InstanceClash")

    assert names.missing("offered", found) == [
        "flags: rollcall cleanup --yes",
        "conditions, reasons and marks: InstanceClash",
    ]
