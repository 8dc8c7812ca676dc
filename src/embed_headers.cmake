# Writes OUTPUT, a C++ file that holds the text of every header in FOLDER, for NVRTC.
file(GLOB headers RELATIVE "${FOLDER}" "${FOLDER}/*.hpp")
list(SORT headers)
set(rows "")
foreach(name IN LISTS headers)
  file(READ "${FOLDER}/${name}" text)
  string(APPEND rows "    {\"${name}\", R\"eachwise(${text})eachwise\"},\n")
endforeach()
string(SHA256 digest "${rows}")
file(WRITE "${OUTPUT}" "#include \"nvrtc.hpp\"

namespace eachwise::detail::engine {

static constexpr embedded_header headers[] = {
${rows}};

std::span<const embedded_header> embedded_headers() { return headers; }
const char* embedded_headers_digest() { return \"${digest}\"; }

}
")
