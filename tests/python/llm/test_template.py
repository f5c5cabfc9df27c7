import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from aneext import CompileError, InputError
from aneext.llm._template import ChatTemplate

MESSAGES = [
    {"role": "system", "content": " Be <brief> & 'kind', 日本. "},
    {"role": "user", "content": "Hi"},
]
TOKENS = {"bos_token": "<s>"}


def render(source, messages=MESSAGES):
    return ChatTemplate(source, TOKENS).render(messages)


@pytest.mark.parametrize(
    "source",
    [
        "{{ bos_token }}{{ eos_token }}{{ add_generation_prompt }} {{ tools }} {{ documents }}\n",
        "  {% for m in messages %}\n  {{ m.content | trim }}\n    {% endfor %}\n",
        "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ m }}{% endfor %}",
        "{{ messages | tojson }}{{ messages | tojson(indent=2, sort_keys=true) }}",
        "{% set x = 1 %}{% generation %}{% set x = 2 %}{{ x }}{% endgeneration %}{{ x }}",
        "{% set n = namespace(a=1) %}{% for m in messages %}{% set n.a = n.a + 1 %}{% endfor %}"
        "{{ n.a }}{{ dict(b=2) }}",
        "{% macro f(a) %}{{ caller(a) }}{% endmacro %}{% call(b) f(2) %}{{ b ** 3 }}{% endcall %}",
        "{% filter upper | replace('A', 'bb') %}a{{ '%s%d' % ('a', 7 % 4) }}{% endfilter %}",
        "{% set s | trim %} {{ '{}-{}'.format(1, [2] * 2) }} {% endset %}{{ s }}{{ 1.5 * 2 }}",
        "{% for k, v in {'a': (1, 2)}.items() if v %}{{ k }}{{ loop.length }}{% endfor %}",
        "{{ messages | map(attribute='role') | join(', ') }}{{ '-'.join(['a']) or 1 / 0 }}",
        "{{ strftime_now('%Y') | length }}{{ messages[0].tool_calls is defined }}",
    ],
)
def test_it_renders_as_transformers_does(source):
    (expected,), _ = render_jinja_template(
        [MESSAGES], chat_template=source, add_generation_prompt=True, **TOKENS
    )
    assert render(source) == expected


def test_a_message_is_never_a_template():
    text = "{{ 6 * 7 }} {% if true %}{{ raise_exception('ran') }}{% endif %} {# a #} {0} %s"
    assert render("{{ messages[0].content }}", [{"role": "user", "content": text}]) == text


def test_a_complaint_is_about_the_input():
    with pytest.raises(InputError, match="refuses these messages: Roles must alternate"):
        render("{{ raise_exception('Roles must alternate') }}")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n{% for m in messages %}", "broken: line 2"),
        ("{{ messages | unheard_of }}", "broken: .*unheard_of"),
        ("{{ 1 / 0 }}", "broken: ZeroDivisionError"),
        ("{% include 'other' %}", "broken"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "broken: RecursionError"),
        ("{{ ''.__class__ }}", "unsafe: it uses '__class__'"),
        ("{{ raise_exception.__globals__ }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe: it uses 'pop'"),
        ("{{ dict.clear(messages[0]) }}", "broken"),
        ("{{ namespace(__html__=1) }}", "unsafe"),
        ("{% set n = namespace() %}{% set n.__html__ = 1 %}", "unsafe"),
    ],
)
def test_a_bad_template_gives_one_error(source, cause):
    with pytest.raises(CompileError, match=f"chat template is {cause}"):
        render(source)
