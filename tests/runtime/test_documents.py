import json

from inferaudit.runtime.decode.documents import Document


def test_a_key_is_found_in_the_right_list_item():
    value = {"configs": [{"mns": 1, "more": [1, 2]}, {"mns": 2}]}
    document = Document("m.json", json.dumps(value, indent=1), value)
    assert document.text.splitlines()[document.line_of(["configs", 1, "mns"]) - 1].strip() == '"mns": 2'
