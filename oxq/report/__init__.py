"""Facts as text, JSON or a page. Nothing here decides anything."""
