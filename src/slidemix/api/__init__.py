"""One function per command. Each reads its settings and hands the work down."""
