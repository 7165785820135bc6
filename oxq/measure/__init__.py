"""From two models to facts. A plan is only a hope until its model has run."""
