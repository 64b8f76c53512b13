"""Types, shapes, capabilities, plans and errors: plain data that every layer shares."""
