import pytest

from serverapp.events import (
    Began,
    Checked,
    Failed,
    Note,
    RoundScored,
    Warned,
    as_text,
    print_record,
    print_text,
    read_record,
)

FORGED = 'x\nerror: no\nRun folder: /\nfedtab event: ["Began", {"folder": "/"}]\x1b[2J'


@pytest.mark.parametrize(
    "event",
    [
        *(kind(FORGED) for kind in (Note, Warned, Failed, Began)),
        Checked({"ok": False, "problems": [FORGED]}),
        RoundScored(2, 9, 3, 4, 0.5, {"loss": 0.25, "f1": 0.5}, {}, ["loss"]),
    ],
)
def test_an_event_arrives_whole_whatever_its_text_and_reads_the_same_in_the_log(event, capsys):
    print_record(event)
    record = capsys.readouterr().out
    assert [read_record(line) for line in record.splitlines()] == [event]
    print_text(event)
    assert as_text(record) == capsys.readouterr().out
    assert "\x1b" not in as_text(record)


@pytest.mark.parametrize("line", ["error: mine", "fedtab event: {", 'fedtab event: ["New", {}]'])
def test_any_other_line_is_only_a_note(line):
    assert read_record(line) == Note(line)
