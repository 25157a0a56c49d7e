"""Time this machine on the phantom."""
