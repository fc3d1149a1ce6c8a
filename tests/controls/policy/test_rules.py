import pytest

from mantlet.controls.policy.authorizer import Policy
from mantlet.model import SetupError

START = '// one; "two\n@id("a;b") permit (principal, action, resource);\n\n'
WHEN = "permit (principal, action, resource)\nwhen {\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (WHEN + "true && // level\nprincipal.level > 1\n};", 7, "attribute `level`"),
        (WHEN + "context.aproved };", 6, "attribute `aproved`"),
        (WHEN + "principal.client == 1 };", 4, "not compatible"),
        (WHEN + "1 +\n};", 7, "unexpected token `}`"),
        (WHEN + '"open };\n\n', 6, "invalid token"),
        (WHEN + "true }\n", 6, "unexpected end"),
        (WHEN + "true }\n" + WHEN + "true };", 7, "unexpected token"),
        ("allow (principal, action, resource);", 4, "invalid policy effect"),
        ("# a comment\n", 4, "not valid Cedar"),
        ('permit (\nprincipal in Group::"a", action, resource);', 5, "entity type `Group`"),
        ('permit (principal,\naction == Action::"cal", resource);', 5, "unrecognized action"),
        ('permit (principal, action == Action::"read", resource is Tool);', 4, "applicable"),
        ("forbid (principal == ?principal, action, resource);", 4, "templates"),
        ('@id("a;b") forbid (principal, action, resource);', 4, "used twice"),
    ],
)
def test_a_mistake_is_refused_at_load_with_its_line(tmp_path, text, line, words):
    file = tmp_path / "p.cedar"
    file.write_text(START + text)
    with pytest.raises(SetupError) as caught:
        Policy.load(file)
    assert str(caught.value).startswith(f"{file}:{line}: ")
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("action", "resource"),
    [
        ("read", '== Table::"public.orders"'),
        ("read", 'is Column in Table::"public.orders"'),
        ("write", 'is File in Folder::"/srv"'),
        ("read", "is Prompt"),
        ("read", "is Resource"),
        ("connect", '== Host::"example.com"'),
        ("run", '== Program::"ls"'),
    ],
)
def test_the_schema_covers_every_kind_of_resource(action, resource):
    text = f'permit (principal, action == Action::"{action}", resource {resource});'
    assert Policy(text, "p").rule_count == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_the_version_follows_the_text_and_not_how_it_was_saved(tmp_path, encoding):
    file = tmp_path / "p.cedar"
    file.write_text(START, encoding, newline="\r\n")
    assert Policy.load(file).version == Policy(START, "p").version != Policy("", "p").version
