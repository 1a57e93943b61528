import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
expect.set_options(timeout=20_000)

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def visit(front, browser):
    """Opens the page. The test fails if a script does, or if anything else is loaded."""
    faults, pages = [], []

    def open_page(viewport=None, **given):
        home = str(front(**given)[1].base_url.join("/"))
        pages.append(page := browser.new_page(viewport=viewport))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(home) or faults.append(sent.url))
        page.goto(home)
        if "user" in given:
            expect(page.locator("#count")).to_contain_text("e")
            expect(page.get_by_label("Model")).to_be_visible()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def say(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def sign_in(page, user="", key=None):
    if key is not None:
        page.get_by_label("API key").fill(key)
    page.get_by_label("User name").fill(user)
    page.keyboard.press("Enter")


def test_a_reply_streams_stops_and_leaves_the_next_message_alone(visit, mock, memory):
    mock.scripts = [["Once", threading.Event()], ["It ends"]]
    page = visit(user="ana")
    page.keyboard.type("def f():")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("  pass\n")
    expect(page.locator(".assistant")).to_have_text("Once")
    page.keyboard.type("Next\n")
    page.keyboard.press("Escape")
    expect(page.locator(".after")).to_contain_text("You stopped")
    assert mock.ended.wait(30)
    assert [each.text for each in memory.episodes("ana")] == ["def f():\n  pass"]
    expect(page.locator("#message")).to_have_value("Next")
    mock.finish_reason = "length"
    page.keyboard.press("Enter")
    expect(page.locator(".after").last).to_contain_text("cut off")


def test_markdown_is_drawn_and_markup_stays_text(visit, mock):
    markup = '<img src="x.png" onerror="throw 1">'
    reply = (
        f"# Plan\n**bold** *it* 2 * 3 * 4 a_b_c {markup}\n\n1. one\n   - in\n2. `<i>`\n\n"
        "```py\n  x = **y**\n```\n| a | b |\n|---|---|\n| 1 | 2 |\n\n"
        "[run](javascript:alert(1)) ![leak](https://example.invalid/p.png)"
    )
    mock.scripts = [[reply]]
    page = visit(user="ana")
    say(page, markup)
    drawn = page.locator(".assistant")
    for selector, text in {
        "h3": "Plan",
        "strong": "bold",
        "em": "it",
        "ol ul li": "in",
        "ol code": "<i>",
        "pre": "x = **y**",
        "th": ["a", "b"],
        "a": "leak",
    }.items():
        expect(drawn.locator(selector)).to_have_text(text)
    expect(drawn).to_contain_text(f"2 * 3 * 4 a_b_c {markup}")
    expect(page.locator("#memories li")).to_have_count(2)
    assert page.locator("img, i").count() == 0


def test_changing_user_during_a_reply_carries_nothing_over(visit, mock, memory):
    mock.scripts = [["Your PIN", release := threading.Event(), " is 4821"]]
    page = visit()
    sign_in(page, "ana")
    expect(page.locator("#identity")).to_be_hidden()
    say(page, "My PIN is 4821.")
    expect(page.locator(".assistant")).to_have_text("Your PIN")
    page.keyboard.type("A draft with 4821")
    page.get_by_role("button", name="User: ana").click()
    sign_in(page, "ben")
    expect(page.locator("#who")).to_have_text("User: ben")
    release.set()
    expect(page.locator("#message")).to_have_value("")
    say(page, "Hello")
    expect(page.locator("#memories li")).to_have_count(2)
    page.reload()
    expect(page.locator("#who")).to_have_text("User: ben")
    expect(page.locator("#log .user")).to_have_text("Hello")
    seen = page.content() + page.evaluate("JSON.stringify(sessionStorage)") + mock.prompt
    assert "4821" not in seen + str(memory.episodes("ben"))


def test_memories_are_paged_searched_edited_and_forgotten(visit, memory):
    memory.remember_many(["My kayak is orange.", *(f"Note {at}" for at in range(40))], "ana")
    page = visit(user="ana")
    rows = page.locator("#memories li")
    page.get_by_role("button", name="Show more").press("Enter")
    expect(rows).to_have_count(41)
    page.get_by_label("Forget: Note 7", exact=True).dblclick()
    expect(page.locator("#confirm li")).to_have_text("Note 7")
    page.locator("#confirm-yes").dblclick()
    expect(page.locator("#outcome")).to_have_text("Forgot “Note 7”.")
    expect(page.get_by_label("Edit: Note 6", exact=True)).to_be_focused()
    expect(page.locator("#count")).to_contain_text("40 memories")
    page.get_by_label("Search memories").fill("boat colour")
    expect(rows.first).to_contain_text("kayak")
    page.get_by_label("Edit: My kayak").press("Enter")
    page.get_by_label("Text of the memory").fill("My kayak is green.")
    page.get_by_role("button", name="Save").press("Enter")
    expect(page.get_by_label("Edit: My kayak is green.")).to_be_focused()
    assert (memory.count("ana"), memory.episodes("ana")[-1].text) == (40, "My kayak is green.")
    page.get_by_role("button", name="Forget everything").click()
    page.locator("#confirm-yes").click()
    expect(page.locator("#outcome")).to_have_text("Forgot 40 memories.")
    assert memory.users() == []


def test_a_wrong_key_and_a_lost_server_are_said(visit, mock, keyed):
    page = visit(access=keyed)
    sign_in(page, key="wrong")
    expect(page.locator("#identity-error")).to_contain_text("does not accept that key")
    sign_in(page, key="ana-0123456789abcdef")
    expect(page.locator("#count")).to_contain_text("Nothing is kept yet")
    page.context.set_offline(True)
    say(page, "Hello")
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    expect(page.locator("#count")).to_contain_text("could not be loaded")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".assistant")).to_have_text("Noted.")
    expect(page.locator("#problem")).to_be_hidden()


def test_on_a_phone_the_question_stays_in_view(visit, mock):
    mock.scripts = [["A line.\n\n"] * 40] * 2
    page = visit({"width": 375, "height": 667}, user="ana")
    for number, question in enumerate(["First?", "Second?"], 1):
        say(page, question)
        expect(page.get_by_role("button", name="Copy")).to_have_count(number)
        expect(page.locator("#log .user").last).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
