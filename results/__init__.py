"""What a run leaves behind: its scores, its summary and verdict, its folder and its model."""
