"""Files and objects from the user become models and samples. All tolerance for messy input lives here."""
