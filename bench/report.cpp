#include "report.hpp"

#include <cstdio>
#include <stdexcept>

namespace bench {

report::report(double ceiling, const std::string& csv_path) : ceiling_(ceiling) {
  if (!csv_path.empty()) {
    csv_.open(csv_path);
    if (!csv_) throw std::runtime_error("cannot write " + csv_path);
    csv_ << "row,workload,contestant,microseconds,GB/s,share\n";
  }
  std::printf("ceiling %.0f GB/s\n\n%-28s %-18s %9s %6s %6s   peers: GB/s (our speed over theirs)\n", ceiling, "row",
              "size", "us", "GB/s", "share");
}

void report::add(const std::string& row, const std::string& workload, double bytes, std::span<const measurement> times,
                 bool sweep) {
  const auto speed = [&](const measurement& m) { return m.microseconds == 0 ? 0 : bytes / m.microseconds / 1e3; };
  const measurement& ours = times[0];
  const measurement* best = &times.back();
  for (const measurement& m : times.subspan(1)) best = speed(m) > speed(*best) ? &m : best;

  std::printf("%-28s %-18s %9.2f %6.0f %6.3f", row.c_str(), workload.c_str(), ours.microseconds, speed(ours),
              speed(ours) / ceiling_);
  for (const measurement& m : times) {
    if (m.microseconds == 0) {
      ++wrong_results_;
      std::printf("   %s: WRONG RESULT", m.contestant.c_str());
    } else if (&m != &ours && (!sweep || &m == best)) {
      std::printf("   %s: %4.0f (%.3f)", m.contestant.c_str(), speed(m), speed(ours) / speed(m));
    }
    csv_ << row << ',' << workload << ",\"" << m.contestant << "\"," << m.microseconds << ',' << speed(m) << ','
         << speed(m) / ceiling_ << std::endl;
  }
  std::printf("\n");
  std::fflush(stdout);
}

}  // namespace bench
