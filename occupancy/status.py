"""What compiled code answers when asked to solve or to plan."""

# PAUSED asks for another call, which lets Python answer Ctrl-C. Two are negative, so that an action can mean READY.
READY, FAILED, PAUSED = 0, -1, -2
