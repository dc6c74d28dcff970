from markdown_it import MarkdownIt

from hub_cards.cards import as_text


def test_users_text_stays_text():
    page = MarkdownIt().enable("table").render(as_text("<b>[a](b)</b> | *c*\n# d"))
    assert page == "<p>&lt;b&gt;[a](b)&lt;/b&gt; | *c* # d</p>\n"
