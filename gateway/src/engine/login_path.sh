# shellcheck shell=sh
# /etc/profile has just set PATH anew. This brings back the session's, which has the image's tools,
# after any folder that the image's own start-up files have added.
if [ -n "${ARQ_PATH-}" ]; then
    arq_rest=$PATH:
    arq_added=
    while [ -n "$arq_rest" ]; do
        arq_folder=${arq_rest%%:*}
        arq_rest=${arq_rest#*:}
        case :$ARQ_PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/games:/usr/games: in
        *:"$arq_folder":*) ;;
        *) arq_added=$arq_added$arq_folder: ;;
        esac
    done
    export PATH="$arq_added$ARQ_PATH"
    unset arq_rest arq_added arq_folder
fi
