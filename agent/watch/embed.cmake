# cmake -DINPUT=FILE -DOUTPUT=HEADER -DNAME=ARRAY -P embed.cmake: writes a file's bytes as a C++ array.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(WRITE ${OUTPUT} "#pragma once\nalignas(8) inline constexpr unsigned char ${NAME}[] = {${bytes}};\n")
