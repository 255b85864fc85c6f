"""Pictures of answers, models and plans."""
