"""Plain data that `measure` fills and `report` renders. The field names are those of the JSON, which users store."""
