"""From Python functions to machine code in this process. Raw LLVM stays in here."""
