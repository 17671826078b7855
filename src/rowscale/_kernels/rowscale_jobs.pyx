"""Work that comes in independent parts, and the threads that run it.

`run` executes no Python code between the first part and the last, so Ctrl-C takes
effect before or after all of them. Its helper threads never take the GIL and end with
the call, which leaves no pool to repair after a fork or to miss at exit.

The name has the project's prefix because threadpoolctl finds libraries by file name.
"""

from cpython.object cimport PyObject
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from cpython.sequence cimport PySequence_Fast_ITEMS

from rowscale._threads import default_thread_count

# Small enough that X and y, which advance together, meet their factors in the cache.
cdef Py_ssize_t part_bytes = 1 << 19
# Starting and joining a thread takes 35 us, or a pass over 3 MB in the cache.
cdef Py_ssize_t thread_bytes = 3 << 20


def swap_grain(Py_ssize_t new_part_bytes, Py_ssize_t new_thread_bytes):
    """Set the least work for a part and for a thread; return the old pair.

    This is how tests reach the threaded paths with small input.
    """
    global part_bytes, thread_bytes
    old = part_bytes, thread_bytes
    part_bytes, thread_bytes = new_part_bytes, new_thread_bytes
    return old


cdef class Job:
    """Work whose parts cannot fail, and may run in any order or at once."""

    cdef void set_cost(self, Py_ssize_t cost) noexcept:
        """Split the job, which takes as long as a pass over `cost` bytes."""
        self.cost = cost
        self.n_parts = max(1, ceil_div(cost, part_bytes))

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        pass


cdef class Check(Job):
    """A job that tests `length` items, a range at a time."""

    cdef bint passes(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        return True

    cdef void run_part(self, Py_ssize_t part) noexcept nogil:
        if not self.passes(
            share(self.length, part, self.n_parts),
            share(self.length, part + 1, self.n_parts),
        ):
            self.failed = True

    cdef Py_ssize_t first_fault(self, n_threads) except -2:
        """Run the check; return the position of the first bad item, or -1."""
        cdef Py_ssize_t start = 0, stop = self.length, middle
        run([self], n_threads)
        if not self.failed:
            return -1
        # Bisecting afterwards keeps positions out of the vectorised loops.
        while stop - start > 1:
            middle = start + (stop - start) // 2
            if self.passes(start, middle):
                start = middle
            else:
                stop = middle
        return start


# A step is the same fraction of every job.
cdef struct Crew:
    PyObject** jobs
    Py_ssize_t n_jobs
    Py_ssize_t n_steps
    Py_ssize_t next_step
    Py_ssize_t size
    Py_ssize_t n_working
    PyThread_type_lock mutex
    PyThread_type_lock finished


cdef void run_steps(const Crew* crew, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t step, j, part, n_parts
    for step in range(start, stop):
        for j in range(crew.n_jobs):
            n_parts = (<Job>crew.jobs[j]).n_parts
            if n_parts == 1:  # such as the columns of a wide frame: spread them out
                if j % crew.n_steps == step:
                    (<Job>crew.jobs[j]).run_part(0)
                continue
            for part in range(
                share(n_parts, step, crew.n_steps),
                share(n_parts, step + 1, crew.n_steps),
            ):
                (<Job>crew.jobs[j]).run_part(part)


cdef void work(void* shared) noexcept nogil:
    cdef Crew* crew = <Crew*>shared
    cdef Py_ssize_t start, count = 1
    cdef bint last = False
    while count:
        PyThread_acquire_lock(crew.mutex, WAIT_LOCK)
        # Long claims first keep threads off each other's pages; short ones at the
        # end let them finish together.
        start = crew.next_step
        count = ceil_div(crew.n_steps - start, 2 * crew.size)
        crew.next_step += count
        if not count:
            crew.n_working -= 1
            last = crew.n_working == 0
        PyThread_release_lock(crew.mutex)
        if count:
            run_steps(crew, start, start + count)
    if last:
        PyThread_release_lock(crew.finished)


cdef int run_together(Crew* crew) except -1:
    crew.mutex = PyThread_allocate_lock()
    crew.finished = PyThread_allocate_lock()
    try:
        if not crew.mutex or not crew.finished:
            raise MemoryError
        PyThread_acquire_lock(crew.finished, WAIT_LOCK)
        PyThread_acquire_lock(crew.mutex, WAIT_LOCK)
        crew.next_step = 0
        crew.n_working = 1
        # If the system has no more threads to give, the others do their share.
        while crew.n_working < crew.size:
            if <long>PyThread_start_new_thread(work, crew) == -1:
                break
            crew.n_working += 1
        crew.size = crew.n_working
        PyThread_release_lock(crew.mutex)
        with nogil:
            work(crew)
            PyThread_acquire_lock(crew.finished, WAIT_LOCK)
    finally:
        if crew.mutex:
            PyThread_free_lock(crew.mutex)
        if crew.finished:
            PyThread_free_lock(crew.finished)
    return 0


cpdef Py_ssize_t run(list jobs, n_threads) except -1:
    """Run every part of every job; return how many threads took part."""
    cdef Crew crew
    cdef Job job
    cdef Py_ssize_t cost = 0
    crew.jobs = PySequence_Fast_ITEMS(jobs)
    crew.n_jobs = len(jobs)
    crew.n_steps = 1
    for job in jobs:
        cost += job.cost
        crew.n_steps = max(crew.n_steps, job.n_parts)
    crew.n_steps = max(crew.n_steps, min(crew.n_jobs, cost // part_bytes, 64))
    crew.size = max(1, min(crew.n_steps, cost // thread_bytes))
    if crew.size > 1:
        crew.size = min(crew.size, n_threads or default_thread_count())
    if crew.size > 1:
        run_together(&crew)
    elif cost < 1 << 16:  # quicker than giving up the GIL and winning it back
        run_steps(&crew, 0, crew.n_steps)
    else:
        with nogil:
            run_steps(&crew, 0, crew.n_steps)
    return crew.size
