// An entry is a checksum of the rest in 16 hex digits, the whole key, the kernel's symbol, a zero byte, and the cubin.
// Since it holds its key, two keys that hash to one file name can only evict each other.
#include "kernel_cache.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <eachwise/plan/error.hpp>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string_view>

#include "settings.hpp"

namespace eachwise::detail::engine {
namespace {

constexpr std::size_t digest_length = 16;
constexpr std::uintmax_t largest_entry = 256 << 20;

/// 64-bit FNV-1a.
std::string digest(std::string_view bytes) {
  unsigned long long hash = 0xCBF29CE484222325ULL;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3ULL;
  char text[digest_length + 1];
  std::snprintf(text, sizeof text, "%016llx", hash);
  return text;
}

std::string key_for(const std::string& source, const std::string& kernel, int arch) {
  std::string key = concat("nvrtc ", nvrtc_version(), "\nheaders ", embedded_headers_digest(), "\n");
  for (const std::string& option : nvrtc_options(arch)) key += option + "\n";
  return key + kernel + "\n" + source + '\0';
}

std::optional<compiled_kernel> read_entry(const std::string& path, const std::string& key) {
  std::error_code failed;
  const std::uintmax_t size = std::filesystem::file_size(path, failed);
  if (failed || size < digest_length || size > largest_entry) return std::nullopt;
  std::string entry(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(entry.data(), static_cast<std::streamsize>(size)))
    return std::nullopt;

  std::string_view rest = std::string_view(entry).substr(digest_length);
  if (!entry.starts_with(digest(rest)) || !rest.starts_with(key)) return std::nullopt;
  rest.remove_prefix(key.size());
  const std::size_t symbol_end = rest.find('\0');
  return compiled_kernel{std::string(rest.substr(0, symbol_end)), std::string(rest.substr(symbol_end + 1))};
}

bool write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written <= 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

void write_entry(const std::string& path, const std::string& key, const compiled_kernel& kernel) {
  const std::string rest = key + kernel.symbol + '\0' + kernel.cubin;
  const std::string entry = digest(rest) + rest;
  std::string temporary = path + ".XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return;
  const bool whole = write_all(file, entry);
  if (close(file) != 0 || !whole || std::rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
}

}  // namespace

// It takes no lock: a process that loses a file makes it again, and one that has opened it keeps its content.
void trim_cache() {
  namespace fs = std::filesystem;
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> files;
  std::error_code failed;
  for (fs::directory_iterator each(current_settings().kernel_cache, failed), end; each != end; each.increment(failed)) {
    const std::string name = each->path().filename();
    const std::uintmax_t bytes = each->file_size(failed);
    if (!failed && (name.find(".kernel") == digest_length || name.starts_with("loops-")))
      files.emplace_back(each->last_write_time(failed), bytes, each->path());
  }
  std::ranges::sort(files, std::greater{});
  std::uintmax_t kept = 0;
  for (const auto& [used, bytes, path] : files) {
    if ((kept += bytes) > current_settings().cache_bytes) fs::remove(path, failed);
  }
}

compiled_kernel cached_compile(const std::string& source, const std::string& kernel, int arch) {
  const std::string& folder = current_settings().kernel_cache;
  const std::string key = key_for(source, kernel, arch);
  const std::string path = concat(folder, "/", digest(key), ".kernel");
  if (auto found = folder.empty() ? std::nullopt : read_entry(path, key)) {
    ++counted().cache_loads;
    std::error_code ignored;  // the cache may be read-only
    std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now(), ignored);
    return std::move(*found);
  }
  compiled_kernel compiled = compile(source, kernel, arch);
  ++counted().compiles;
  if (!folder.empty()) write_entry(path, key, compiled);
  trim_cache();
  return compiled;
}

}  // namespace eachwise::detail::engine
