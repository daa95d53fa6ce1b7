"""Write the model's tables in the formats of other tools."""
