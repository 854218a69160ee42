//! Gives a run's memory back to the system. No safe interface to these calls exists.
//!
//! Left alone, glibc keeps an arena for each thread of a run, and the run's code stays mapped: the
//! idle daemon then holds some 25 MiB.

#![expect(unsafe_code, reason = "see above")]

/// Call it before any thread is started.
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

pub fn trim() {
    // SAFETY: it takes no pointer, locks the arena, and touches only memory that is free. Its
    // result only says whether there was any.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps our machine code. It stays in the page cache, but the kernel now drops it before pages
/// that are mapped, such as etcd's database.
pub fn shed_code() {
    let here = (shed_code as *const ()).addr();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = |line: &str| {
        let (start, end) = line.split_once(" r-xp ")?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (range.contains(&here) && line.contains(" /")).then_some(range)
    };
    let Some(code) = maps.lines().find_map(code) else { return };
    let start = std::ptr::without_provenance_mut(code.start);
    // SAFETY: the range is the executable's own read-only code, which nothing has written to. The
    // next use of a page maps the same bytes from the same file again.
    if unsafe { libc::madvise(start, code.len(), libc::MADV_DONTNEED) } != 0 {
        tracing::debug!("cannot unmap unused code: {}", std::io::Error::last_os_error());
    }
}
