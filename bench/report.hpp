// Prints a line for each row and size, and keeps every measurement in a CSV file.
#pragma once

#include <fstream>
#include <span>
#include <string>

namespace bench {

struct measurement {
  std::string contestant;
  double microseconds;  ///< 0 if the result was wrong
};

class report {
 public:
  /// `ceiling` is in GB/s. An empty path asks for no file.
  report(double ceiling, const std::string& csv_path);

  /// The first measurement is of the default call. Of a sweep, only the best of the others is printed.
  void add(const std::string& row, const std::string& workload, double bytes, std::span<const measurement> times,
           bool sweep);

  [[nodiscard]] int wrong_results() const { return wrong_results_; }

 private:
  double ceiling_;
  std::ofstream csv_;
  int wrong_results_ = 0;
};

}  // namespace bench
