import json

from everlearn.core.reading import Dialect
from everlearn.io.finding import find_input
from everlearn.memory.importing import from_file


def imported(path, content, **dialect):
    path.write_bytes(content)
    return from_file(find_input(path, Dialect(**dialect)), None, None)


def test_each_row_of_a_table_is_a_document_with_its_other_columns(tmp_path):
    content = "Text;scope;topic\ncafé;work;food\n;;none\n".encode("cp1252")
    (entry,) = imported(tmp_path / "a.csv", content, encoding="cp1252")
    assert (entry.text, entry.scope, entry.role) == ("café", "work", "document")
    assert json.loads(entry.metadata)["topic"] == "food"


def test_json_is_read_by_its_content_and_not_its_name(tmp_path):
    records = [{"messages": [{"role": "user", "content": "one"}]}, {"text": "two"}]
    for text in json.dumps(records, indent=1), "\n".join(map(json.dumps, records)):
        entries = imported(tmp_path / "a.json", text.encode())
        assert [entry.text for entry in entries] == ["one", "two"]
