"""One set of facts, shown as text or as JSON."""
