from in_a_page import browser, page, site  # noqa: F401
