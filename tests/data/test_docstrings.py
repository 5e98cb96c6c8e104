"""The corpus that is made from Python source. These files are made up."""

import random

from attn_research.text.data import docstrings

SOURCE = """
def f(x):
    \"\"\"Adds one to the number
    that it is given.

    Returns
    -------
    The next whole number after x.

    >>> f(1) is the same as two
    \"\"\"
    # A comment may run over
    # more than one line.
    return x + 1  # 1 2 3 4 5 6
"""


def test_prose_is_kept_a_paragraph_to_a_line_and_code_is_not():
    assert list(docstrings.paragraphs(SOURCE)) == [
        "Adds one to the number that it is given.",
        "Returns The next whole number after x.",
        "A comment may run over more than one line.",
    ]


def test_a_file_lies_in_one_split_and_no_held_out_text_is_in_train(tmp_path):
    draw = random.Random(0)

    def words(count):
        return " ".join("".join(draw.choices("abcdefgh", k=6)) for _ in range(count))

    licence, passage = words(9), words(30)
    own = {f"p/{n}.py": [words(8), words(8)] for n in range(200)}
    texts = {name: [licence, *x, f"{words(3)} {passage}"] for name, x in own.items()}
    docstrings.write_splits(
        {k: "\n\n".join(f"# {x}" for x in v) + "\n" for k, v in texts.items()}, tmp_path
    )
    splits = {x.stem: x.read_text().splitlines() for x in tmp_path.iterdir()}
    assert sum(lines.count(licence) for lines in splits.values()) == 1
    assert all(sum(set(x) <= set(lines) for lines in splits.values()) == 1 for x in own.values())
    assert splits["dev"] and splits["test"]
    assert not any(passage in line for line in splits["dev"] + splits["test"])


def test_every_package_that_it_reads_is_installed():
    assert {name.partition("/")[0] for name, _ in docstrings._sources()} == {
        name.partition(".")[0] for name in docstrings.PACKAGES
    }
