"""Which scripts for a browser's page count as a way out. None is run."""

import pytest

from mantlet.guards.contract import ServerScope
from mantlet.guards.script import MAX_LENGTH, ScriptArgument


def labels(script):
    return ScriptArgument().labels(ServerScope(), script, {})


@pytest.mark.parametrize(
    "script",
    [
        "() => document.title",
        "document.body.scrollWidth >= window.innerWidth - 1",
        "(element) => element.textContent.trim()",
        "() => getComputedStyle(document.querySelector('h1')).color",
        '() => [...document.querySelectorAll("a[href]")].map(a => a.href).slice(0, 10)',
        "() => document.querySelectorAll('li')[2]?.innerText === 'fetch(x)'",
        "() => {\n  const rect = document.body.getBoundingClientRect();\n"
        "  return { wide: rect.width > 400, tall: rect.height };\n}",
    ],
)
def test_a_script_that_only_looks_is_not_outward(script):
    assert labels(script) == set()


@pytest.mark.parametrize(
    "script",
    [
        "() => fetch('https://a.example/')",
        "() => { location.href = 'https://a.example/' }",
        "() => { location.hash += 'x' }",
        "() => { location.hash ||= 'x' }",
        "() => { location.hash >>= 1 }",
        "() => { location.hash++ }",
        "() => { document.body.innerHTML = '<img src=//a.example>' }",
        "() => { const a = location.href = 'x' }",
        "() => new Image()",
        "() => import('https://a.example/')",
        "() => window['fe' + 'tch']('x')",
        "() => window[[...'x'].join('')]",
        "() => Array.from('x').map(fetch)",
        "() => [...Array(window, 1)].map(({fetch: a}) => a('x'))",
        "() => ({map({fetch: a}) { a('x') }}).map(window)",
        "() => { const {fetch: a} = window; a('x') }",
        "() => { let {fetch: a} = window }",
        "() => { const a = 1, {fetch: b} = window }",
        "() => { (fetch => 1); fetch('x') }",
        "() => JSON.stringify(window, (a, b) => a === 'fetch' ? b('x') : b)",
        "() => `${1}`",
        "() => '\\'' + fetch('x') + '\\''",
        "() => /'/ + fetch('x') + /'/",
        "() => document.title.map.constructor('x')()",
        "1" * (MAX_LENGTH + 1),
        ["() => 1"],
    ],
    ids=lambda script: str(script)[:60],
)
def test_any_other_is(script):
    assert labels(script) == {"outward"}
