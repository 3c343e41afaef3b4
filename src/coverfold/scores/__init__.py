"""How well a point suits a row: `Score`, and its kinds."""
