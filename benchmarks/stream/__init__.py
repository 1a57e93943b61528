"""The stream model's speed beside KenLM and PPMd, and its endurance."""
