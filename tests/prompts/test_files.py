import pytest

from bentwood import BentwoodError
from bentwood.prompts.files import Entry, read_prompts

CLEAN = [Entry("a cat, a dog"), Entry('a "café" sign')]
QUOTED = '"a ""café"" sign"'


pytestmark = pytest.mark.filterwarnings("ignore:Took all above|Read .* as Windows-1252")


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
        ("p.txt", 'a cat, a dog\na "cafe\u0301" sign'),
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


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("prompt,seed\na cat,1\n", "prompt,seed\na dog,2\n"),
        ("\ufeffprompt,seed\r\na cat,1\r\n", "\ufeffprompt,seed\r\na dog,2\r\n"),
        ("prompt,seed\na cat,1\n", "sep=;\nSeed;id;Prompt\n2;x;a dog\n"),
        ("My list\nprompt,seed\na cat,1\n", "My list\nprompt,seed\na dog,2\n"),
        ("prompt\na cat\n", "id,prompt,seed\n1,a dog,2\n"),
        ("id,prompt\n" + "1,a cat\n" * 60, "prompt\na dog, asleep\n"),
    ],
    ids=range(6),
)
def test_joined_tables_give_the_rows_of_both(tmp_path, first, second):
    apart = [entry for text in (first, second) for entry in read(tmp_path, "p.csv", text)]
    assert read(tmp_path, "p.csv", first + second) == apart
    assert [entry.prompt[:5] for entry in (apart[0], apart[-1])] == ["a cat", "a dog"]


@pytest.mark.parametrize("separator", ",\t")
def test_a_cell_may_open_with_a_quote(tmp_path, separator):
    text = 'prompt,negative\n"STOP" on a sign,"blur"\n"a\nprompt\n",\n'.replace(",", separator)
    assert read(tmp_path, "p.tsv", text) == [Entry('"STOP" on a sign', "blur"), Entry("a prompt")]


def test_parti_prompts(shared):
    file = shared / "prompts/PartiPrompts.tsv"
    cells = [line.split("\t")[0] for line in file.read_text("utf-8").splitlines()[1:]]
    assert [entry.prompt for entry in read_prompts(file)] == [" ".join(c.split()) for c in cells]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", f'Id\tPrompt\r\n1\t"a cat, a dog"\r\n2\t{QUOTED}\r\n'),
        ("p.txt", f'Prompt\r\n"a cat,\na dog"\r\n{QUOTED}\r\n'),
        ("p.txt", f'"a cat, a dog"\r\n{QUOTED}\r\n'),
        ("p.csv", f"prompt;id\r\na cat, a dog;1\r\n{QUOTED};2\r\n"),
    ],
    ids=range(4),
)
def test_what_excel_saves(tmp_path, name, content, encoding):
    assert read(tmp_path, name, content.encode(encoding)) == CLEAN


@pytest.mark.parametrize("prompt", ["é", "dog, °", "Ã©", "“x” €5", "猫と犬", "🐱", "+AGE- ~{ab~}"])
def test_utf8_reads_as_utf8_however_short_or_late(tmp_path, prompt):
    assert read(tmp_path, "p.txt", prompt) == [Entry(prompt)]
    assert read(tmp_path, "p.txt", f"# {'x' * 300_000}\n{prompt}") == [Entry(prompt)]


@pytest.mark.parametrize("prompt", ["a café", "“x” €5", "süß", "niño piñata"])
def test_windows_1252_is_read_with_a_note(tmp_path, prompt):
    with pytest.warns(UserWarning, match="Windows-1252; .* line 1"):
        assert read(tmp_path, "p.txt", prompt.encode("cp1252")) == [Entry(prompt)]


def test_rich_text_is_read_without_its_markup(tmp_path):
    text = (
        "{\\rtf1\\ansi\\ansicpg1252\\cocoartf2761\n{\\fonttbl\\f0\\fswiss\\fcharset0 Helvetica;}\n"
        '\\f0\\fs24 \\cf0 a {\\b cat}, a dog\\\na "caf\\\'e9" sign\\par\n\\u-10179?\\u-9167?}'
    )
    assert read(tmp_path, "p.rtf", text) == [*CLEAN, Entry("🐱")]


@pytest.mark.parametrize("negative", ["Negative Prompts", "neg_prompt", "Negative (optional)"])
def test_other_names_of_the_columns(tmp_path, negative):
    expected = [Entry("a cat", "blur", 7)]
    assert read(tmp_path, "p.csv", f"Prompts,{negative},Seeds\na cat,blur,7") == expected
    line = f'{{"positive_prompt": "a cat", "{negative}": "blur", "Seeds": 7}}'
    assert read(tmp_path, "p.jsonl", line) == read(tmp_path, "p.txt", line) == expected


@pytest.mark.parametrize(
    ("value", "negative"),
    [("NaN", None), ("false", None), ("null", None), ("[]", None), ('["a", "b c"]', "a, b c")],
)
def test_a_json_negative_that_is_not_a_string(tmp_path, value, negative):
    line = f'{{"prompt": "a cat", "negative_prompt": {value}, "seed": NaN}}'
    assert read(tmp_path, "p.jsonl", line) == [Entry("a cat", negative)]


@pytest.mark.parametrize(
    "line",
    [
        '--prompt "a cat\'s toy" --negative_prompt "a pear" --seed 7',
        "--seed=7 --negative-prompt='a pear' --prompt a cat's toy",
        "--prompt “a cat's toy” --negative_prompt “a pear” --seed 7",
        "a cat's toy --n a pear --d 7",
        "a cat's toy --no a pear --seed 7",
    ],
)
def test_a_line_of_options(tmp_path, line):
    assert read(tmp_path, "p.txt", line) == [Entry("a cat's toy", "a pear", 7)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "# a comment\na cat\n  ## more\n#\n// and more\n#1 dad --so proud"),
        ("p.csv", "# Prompts\nprompt,id\na cat,1\n# one, two, three\n#1 dad --so proud,2"),
        ("p.jsonl", '# a comment\n"a cat"\n// more\n"#1 dad --so proud"'),
    ],
)
def test_comments_are_skipped(tmp_path, name, content):
    assert read(tmp_path, name, content) == [Entry("a cat"), Entry("#1 dad --so proud")]


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("p.txt", '\n--prompt "a cat" --steps 9 --seed -1', r"--steps \(line 2\)"),
        ("p.csv", "prompt,sd_seed\na cat,7", "'sd_seed' is ignored"),
        ("p.csv", "prompt,seed\na cat,\nTotal,1283", "line 3 as a row of totals"),
        ("p.csv", "id;prompt;cost\n1;a cat;2\nGrand total:;;2,50 €", "line 3 as a row of totals"),
        ("p.csv", "a dog\nprompt\na cat", "above the header in line 2"),
    ],
)
def test_what_is_passed_over_is_named(tmp_path, name, content, note):
    with pytest.warns(UserWarning, match=note):
        assert read(tmp_path, name, content) == [Entry("a cat")]


def test_a_total_beside_words_is_a_prompt(tmp_path):
    entries = read(tmp_path, "p.csv", "id,prompt\nTotal,a cat\n,total eclipse\n3,Total")
    assert [entry.prompt for entry in entries] == ["a cat", "total eclipse", "Total"]


def test_a_row_may_set_its_seed_and_negative_prompt(tmp_path):
    expected = [Entry("a cat", "blur", 0), Entry("a dog")]
    assert read(tmp_path, "p.csv", "prompt,Negative Prompt,seed\na cat,blur,0\na dog,,") == expected
    lines = '{"prompt": "a cat", "negative_prompt": "blur", "seed": 0}\n{"prompt": "a dog"}'
    assert read(tmp_path, "p.jsonl", lines) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.txt", "\n\n", "no prompt"),
        ("p.csv", "", "no prompt"),
        ("p.json", '[\n"a cat",\n"a dog" "a fox"\n]', "line 3 is not JSON"),
        ("p.xlsx", b"PK\3\4\x14\0\0\0\x08\0\x81\x8d", "save it as UTF-8"),
        ("p.html", "<!DOCTYPE html>\n<p>a cat</p>", "not plain text"),
        ("p.txt", "a cat\n#a dog", "line 2 may be a comment"),
        ("p.txt", "a cat\nNegative prompt: blur", "line 2 holds an image's settings"),
        ("p.txt", "a cat\t7", "line 1 has columns"),
        ("p.txt", "My list\nPrompt\na cat", "line 2 may be a header"),
        ("p.txt", 'a cat\n--prompt "a dog --seed 7', "line 2 is unclear after --prompt"),
        ("p.txt", "a cat --ar 3:2 and a dog", "line 1 is unclear after --ar"),
        ("p.txt", "--seed 7", "line 1 has an empty prompt"),
        ("p.txt", "a cat --prompt a dog", "line 1 gives the prompt twice"),
        ("p.csv", "prompt\na catprompt\na dog", "line 2 ends in the header"),
        ("p.csv", "prompt,note\na cat,x\nid,prompt\n1,a dog", "line 3 may be a header"),
        ("p.csv", "Prompts\nfrom May\nid,prompt\n1,a cat", "line 3 may be a title"),
        ("p.csv", "May\nprompt,id\na cat,1\nJune\nprompt,id\na dog,2", "line 5 may be a title"),
        ("p.csv", 'prompt\n"a\ncat"\n"a \\"b\\" sign"', "line 4 .* check its quotes"),
        ("p.csv", 'prompt,Seeds\na cat,"1, 2"', "line 2 has the seed '1, 2'"),
        ("p.jsonl", '{"prompt": "a cat", "negative": true}', "line 1 has the negative prompt"),
        ("p.json", '["a", {"prompt": "b", "negative": [1]}]', "entry 2 has the negative prompt"),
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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["кот и пёс\nёж", "一只猫和一只狗\r\n一棵树\r\n"])
def test_utf16_in_other_scripts(tmp_path, text, encoding):
    marked = f"\ufeff{text}".encode(encoding)
    assert read(tmp_path, "p.txt", marked) == list(map(Entry, text.splitlines()))
    with pytest.raises(BentwoodError, match="save it as UTF-8"):
        read(tmp_path, "p.txt", text.encode(encoding))


@pytest.mark.parametrize("content", [b"a cat\0", b"a cat\n" * 20 + b"\0" * 100])
def test_stray_zero_bytes_do_not_make_utf16(tmp_path, content):
    with pytest.raises(BentwoodError, match="not plain text"):
        read(tmp_path, "p.txt", content)
