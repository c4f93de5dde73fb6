// Two ways to end in glog's own crash handling. This is a shared object of its own, since glog
// brings another unwinder.
#include <glog/logging.h>

extern "C" void glog_fail_check(int count) {
    FLAGS_logtostderr = true;
    google::InitGoogleLogging("test");
    CHECK_EQ(count, 2) << "the count is off";
}

extern "C" void glog_crash(int address) {
    google::InstallFailureSignalHandler();
    *reinterpret_cast<volatile char *>(static_cast<long>(address)) = 1;
}
