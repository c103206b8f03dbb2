"""`mammoseg review`: the server of the page on which a reader grades studies and corrects masks."""
