"""Tools that the tests share. No test lives here."""
