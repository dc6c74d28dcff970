"""The diagnosis. `steps` asks the model, `findings` reads its weaknesses, and `report` lays them out."""
