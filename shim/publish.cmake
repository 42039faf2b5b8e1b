# cmake -DBUILT=FILE -DDIRECTORY=DIR -DVERSION=V -P publish.cmake
# Running jobs and stored images need the very file that they mapped, so each build of the shim gets a name
# of its own, and no file is ever written over. libgpurota.so links to the latest.
file(SHA256 ${BUILT} digest)
string(SUBSTRING ${digest} 0 12 digest)
set(name libgpurota-${VERSION}-${digest}.so)
if(NOT EXISTS ${DIRECTORY}/${name})
  file(MAKE_DIRECTORY ${DIRECTORY})
  file(COPY_FILE ${BUILT} ${DIRECTORY}/.${name})
  file(RENAME ${DIRECTORY}/.${name} ${DIRECTORY}/${name})
endif()
file(CREATE_LINK ${name} ${DIRECTORY}/.libgpurota.so SYMBOLIC)
file(RENAME ${DIRECTORY}/.libgpurota.so ${DIRECTORY}/libgpurota.so)
