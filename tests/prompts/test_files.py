import pytest

from bentwood import BentwoodError
from bentwood.prompts.files import Entry, read_prompts

CLEAN = [Entry("a cat, a dog"), Entry('a "café" sign')]
QUOTED = '"a ""café"" sign"'


def read(tmp_path, name, content):
    file = tmp_path / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_prompts(file)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", 'a cat, a dog\na "café" sign'),
        ("p.txt", '\ufeffPrompt\r\n\r\n  a cat, a dog \r\na "café" sign\r\n\r\n'),
        ("p.txt", '```text\na cat, a dog\na "café" sign\n```\n'),
        ("p.csv", f'```csv\nprompt\n"a cat, a dog"\n{QUOTED}\n```'),
        ("p", 'a\xa0cat,  a dog\ra "café" sign\r'),
        ("p.csv", f'prompt\n"a cat, a dog"\n{QUOTED}\n'),
        ("p.csv", f"prompt\na cat, a dog\n{QUOTED}\n"),
        ("p.CSV", f"\ufeffid;PROMPT ;note\r\n1;a cat, a dog;x\r\n;;\r\n2;{QUOTED};\r\n"),
        ("p.csv", f'Prompts,\n\nid,Prompt\n1,"a cat, a dog"\n2,{QUOTED},,\n'),
        ("p.csv", f"sep=;\nprompt;id\na cat, a dog;1\n{QUOTED};2\n"),
        ("p.json", '[\n {"prompt": "a cat, a dog", "include": true},\n "a \\"café\\" sign"\n]'),
        ("p.jsonl", '{"Prompt": "a cat, a dog", "annotations": ["x"]}\n"a \\"café\\" sign"'),
        ("p.tsv", f"id\tprompt\n1\ta cat, a dog\n2\t{QUOTED}\n"),
        ("p.jsonl", '{"Prompt": "a cat, a dog", "tag": 1}\r\n\r\n"a \\"caf\\u00e9\\" sign"\r\n'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path, name, content) == CLEAN


def test_a_row_may_set_its_seed_and_negative_prompt(tmp_path):
    expected = [Entry("a cat", "blur", 0), Entry("a dog")]
    assert read(tmp_path, "p.csv", "prompt,Negative Prompt,seed\na cat,blur,0\na dog,,") == expected
    lines = '{"prompt": "a cat", "negative_prompt": "blur", "seed": 0}\n{"prompt": "a dog"}'
    assert read(tmp_path, "p.jsonl", lines) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.txt", "\n\n", "no prompt"),
        ("p.txt", "a café".encode("cp1252"), "not UTF-8"),
        ("p.txt", "a cat".encode("utf-16-le"), "not UTF-8"),
        ("p.txt", "a cat\n" + "x" * 10_001, "line 2: .* shorten"),
        ("p.csv", "a cat\na dog", "no column named prompt"),
        ("p.csv", "id,prompt\n1,a cat, a dog", "line 2 has more cells"),
        ("p.csv", "prompt,prompt\na,b", "twice"),
        ("p.csv", 'prompt,id\n"a cat,1\na dog,2', "check its quotes"),
        ("p.csv", "id,prompt\n1,a cat\n2,", "line 3 has an empty prompt"),
        ("p.csv", "prompt,seed\na cat,1e3", "line 2 has the seed '1e3'"),
        ("p.jsonl", '{"prompt": "a cat"}\n{"prompt": ', "line 2 is not JSON"),
        ("p.jsonl", '{"text": "a cat"}', "line 1 has no prompt"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_broken_files(tmp_path, name, content, cause):
    with pytest.raises(BentwoodError, match=rf"\ACannot read .*{cause}.*\Z"):
        read(tmp_path, name, content)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "p.txt").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(BentwoodError, match="over 64 MB"):
        read_prompts(tmp_path / "p.txt")
