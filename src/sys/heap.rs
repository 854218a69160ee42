//! Gives a run's memory back to the system. No safe interface to these calls exists.
//!
//! Left alone, glibc keeps an arena for each thread of a run, and the idle daemon holds them all.

#![expect(unsafe_code, reason = "see above")]

/// Sets the allocator up so that [`trim`] works. Call it before any thread is started.
pub fn tune() {
    // `trim` can only shrink the first arena. Within a run, freed blocks stay in it to be reused.
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 1),
        (libc::M_MMAP_THRESHOLD, 2 << 20),
        (libc::M_TRIM_THRESHOLD, 16 << 20),
    ] {
        // SAFETY: it takes no pointer, and no other thread exists that could read the settings.
        if unsafe { libc::mallopt(setting, value) } == 0 {
            tracing::debug!("the allocator refused its setting {setting}");
        }
    }
}

/// Returns free memory to the system.
pub fn trim() {
    // SAFETY: it takes no pointer, locks the arena, and touches only memory that is free. Its
    // result only says whether there was any.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
