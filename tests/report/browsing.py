"""What a reader does on a page."""


def wait_for_charts(tab):
    """Call it again after choosing another option. It polls with `evaluate`, which the page's policy allows."""
    for _ in range(600):
        if tab.evaluate("[...document.querySelectorAll('.panel')].every(panel => !panel.clientWidth || panel.drawn)"):
            return
        tab.wait_for_timeout(50)
    raise AssertionError("the charts were not drawn")


def hover(tab, mark):
    """Return the text of a mark's tooltip."""
    mark.hover(force=True)
    return tab.locator("#tooltip:visible").inner_text()


def points(within):
    return within.locator(".panel .mark-symbol path")


def column(table, index):
    return table.locator(f"tbody tr:visible td:nth-child({index + 1})").all_inner_texts()
