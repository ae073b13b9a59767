"""One module for each source in cuda/token/. The engine has checked their arguments."""
