"""The HTML report, whose page `review` serves too."""
