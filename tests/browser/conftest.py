from in_a_page import browser, page, site, software_page  # noqa: F401
