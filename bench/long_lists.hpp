// The host's time for each item of very long lists, which should not grow with their length.
#pragma once

namespace bench {

/// Checks `ew::transform_each` on 100,000 and 1,000,000 items, and prints the time an item of each and their ratio.
void time_long_lists();

}  // namespace bench
