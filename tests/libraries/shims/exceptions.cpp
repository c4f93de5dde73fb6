// Runs on the host and inside a domain.
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

struct Counted {
    int &destroyed;
    ~Counted() { destroyed++; }
};

// The exception starts in libstdc++, so unwinding crosses two objects.
void descend(int depth, int &destroyed) {
    Counted frame{destroyed};
    if (depth > 1)
        descend(depth - 1, destroyed);
    else
        static_cast<void>(std::vector<int>().at(1));
}

} // namespace

// Returns how many destructors ran, or -1 if the wrong handler did.
extern "C" int shim_throw_and_catch(int depth) {
    int destroyed = 0;
    std::exception_ptr saved;
    try {
        descend(depth, destroyed);
    } catch (const std::runtime_error &) {
        return -1;
    } catch (...) {
        saved = std::current_exception();
    }
    try {
        std::rethrow_exception(saved);
    } catch (const std::out_of_range &) {
        return destroyed;
    } catch (...) {
        return -1;
    }
}

extern "C" void shim_throw(const char *what) {
    throw std::runtime_error(what);
}

extern "C" void shim_throw_in_noexcept(const char *what) noexcept {
    shim_throw(what);
}

// Writes to `target` while an exception is being handled.
extern "C" void shim_write_in_handler(volatile char *target) {
    try {
        shim_throw("in flight");
    } catch (const std::exception &) {
        *target = 1;
    }
}

extern "C" bool shim_is_handling_exception() {
    return std::current_exception() != nullptr;
}

// Returns the value that is thrown through `middle`, which calls its argument.
extern "C" int shim_throw_through(void (*middle)(void (*)()))
{
    try {
        middle([] { throw 42; });
    } catch (int value) {
        return value;
    }
    return 0;
}
