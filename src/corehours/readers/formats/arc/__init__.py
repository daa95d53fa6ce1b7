"""NorduGrid ARC, and the usage records that other grid middleware writes too."""
