N_SLOTS: int
