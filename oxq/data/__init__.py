"""Any samples or labels become checked calls. All tolerance for messy input lives here."""
