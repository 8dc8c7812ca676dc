# Writes OUTPUT, a C++ file that holds the text of every header in FOLDER, for NVRTC.
# NVRTC finds a header by the very name that an #include gives, so each is known by its file name alone.
file(GLOB_RECURSE headers RELATIVE "${FOLDER}" "${FOLDER}/*.hpp")
list(SORT headers)
set(rows "")
foreach(path IN LISTS headers)
  cmake_path(GET path FILENAME name)
  file(READ "${FOLDER}/${path}" text)
  string(REGEX REPLACE "#include \"[a-z_./]*/" "#include \"" text "${text}")
  string(APPEND rows "    {\"${name}\", R\"eachwise(${text})eachwise\"},\n")
endforeach()
string(SHA256 digest "${rows}")
file(WRITE "${OUTPUT}" "#include \"gpu/nvrtc.hpp\"

namespace eachwise::detail::engine {

static constexpr embedded_header headers[] = {
${rows}};

std::span<const embedded_header> embedded_headers() { return headers; }
const char* embedded_headers_digest() { return \"${digest}\"; }

}
")
